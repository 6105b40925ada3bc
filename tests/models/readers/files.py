"""Writes a test's files."""


def save(path, content):
    if isinstance(content, dict):
        path.mkdir()
        for name, part in content.items():
            save(path / name, part)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
