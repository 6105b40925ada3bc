"""The same model file behind other servers, each as its own docs advise."""
