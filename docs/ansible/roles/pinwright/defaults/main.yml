# Set these two yourself:
# pinwright_source: what pip installs on the host: a wheel, a folder, or git+URL@TAG
# pinwright_request: the TOML file, on the control machine
pinwright_folder: ~/.local/share/pinwright-role
pinwright_python: python3
pinwright_options: []  # such as [--update, --restart]
