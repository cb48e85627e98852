- name: Check the state
  ansible.builtin.assert:
    that: pinwright_state in ['present', 'started', 'stopped', 'absent']
    quiet: true

- name: Read which source is installed
  ansible.builtin.slurp:
    src: "{{ pinwright_folder }}/source"
  register: pinwright_installed
  failed_when: false

# The pip module reports a change at every run for a folder or a URL, so it runs only for a new source.
- name: Install Pinwright
  when: pinwright_installed.content | default('') | b64decode != pinwright_source and pinwright_state != 'absent'
  block:
    - name: Install it in an environment of its own
      ansible.builtin.pip:
        name: "{{ pinwright_source }}"
        virtualenv: "{{ pinwright_folder }}/venv"
        virtualenv_command: "{{ pinwright_python | quote }} -m venv"
        extra_args: --force-reinstall
      when: not ansible_check_mode

    - name: Note the source
      ansible.builtin.copy:
        content: "{{ pinwright_source }}"
        dest: "{{ pinwright_folder }}/source"
        mode: "0600"
      diff: false

# Pinwright keeps its own copy of the request, so this one is temporary, and is needed in check mode too.
- name: Apply the request
  when: (pinwright_installed.content is defined or not ansible_check_mode) and pinwright_state != 'absent'
  check_mode: false
  vars:
    pinwright_setup: "{{ [pinwright_folder ~ '/venv/bin/pinwright', 'setup', '--json', '--from', pinwright_scratch.path ~ '/pinwright.toml']
      + (['--name', pinwright_profile] if pinwright_profile is defined else []) + pinwright_options }}"
  block:
    - name: Make a private folder
      ansible.builtin.tempfile:
        state: directory
        path: "{{ pinwright_folder if pinwright_export is defined else omit }}"  # a model may not fit in /tmp
      register: pinwright_scratch
      changed_when: false

    - name: Send the request
      ansible.builtin.copy:
        src: "{{ pinwright_request }}"
        dest: "{{ pinwright_scratch.path }}/pinwright.toml"
        mode: "0600"
      when: pinwright_export is not defined
      diff: false
      changed_when: false

    - name: Send the export
      ansible.builtin.include_tasks: export.yml
      when: pinwright_export is defined

    - name: Run Pinwright
      ansible.builtin.command:
        argv: "{{ pinwright_setup + (['--dry-run'] if ansible_check_mode else []) }}"
      when: not (ansible_check_mode and pinwright_export is defined)
      register: pinwright_result
      changed_when: pinwright_result.rc == 0 and (pinwright_result.stdout | from_json).changed

  always:
    - name: Remove the folder
      ansible.builtin.file:
        path: "{{ pinwright_scratch.path }}"
        state: absent
      when: pinwright_scratch.path is defined
      changed_when: false

- name: Start, stop or remove the profile
  when:
    - pinwright_state != 'present'
    - pinwright_installed.content is defined or not (ansible_check_mode or pinwright_state == 'absent')
  ansible.builtin.include_tasks: state.yml

- name: Hand the profile's API key to later tasks
  when: pinwright_state != 'absent' and not ansible_check_mode
  no_log: true
  block:
    - name: Ask for the key
      ansible.builtin.command:
        argv: ["{{ pinwright_folder }}/venv/bin/pinwright", status, --key, --name, "{{ (pinwright_result.stdout | from_json).name }}"]
      register: pinwright_key_result
      changed_when: false

    - name: Keep it as pinwright_key
      ansible.builtin.set_fact:
        pinwright_key: "{{ pinwright_key_result.stdout }}"
