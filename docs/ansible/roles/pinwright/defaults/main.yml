# Set these two yourself:
# pinwright_source: what pip installs on the host: a wheel, a folder, or git+URL@TAG
# pinwright_request: the TOML file, on the control machine
# pinwright_export: in place of pinwright_request, the folder of an export on the control machine
pinwright_folder: ~/.local/share/pinwright-role
pinwright_state: present  # or started, stopped, absent
# pinwright_profile: the profile, if not the one that the request names
pinwright_python: python3
pinwright_options: []  # such as [--update, --restart]
