"""Writing artifact trees."""


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def skill_file(description, body="Body.", **keys):
    header = "".join(f"{key.replace('__', '-')}: {value}\n" for key, value in keys.items())
    return f"---\ndescription: {description}\n{header}---\n{body}\n"
