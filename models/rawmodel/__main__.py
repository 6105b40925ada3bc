from rawmodel.cli import main

main()
