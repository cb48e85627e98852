# An export's files are large, so they are sent only to a host that still needs something.
- name: Send its requests
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: "{{ pinwright_scratch.path }}/"
    mode: "0600"
  loop: "{{ query('ansible.builtin.fileglob', pinwright_export ~ '/*.toml') }}"
  diff: false
  changed_when: false

- name: Ask whether the host has it already
  ansible.builtin.command:
    argv: "{{ pinwright_setup + ['--dry-run'] }}"
  register: pinwright_plan
  failed_when: pinwright_plan.rc == 3
  changed_when: ansible_check_mode and (pinwright_plan.rc != 0 or (pinwright_plan.stdout | from_json).changed)

- name: Send its files
  ansible.builtin.copy:
    src: "{{ pinwright_export }}/"
    dest: "{{ pinwright_scratch.path }}/"
    mode: "0600"
  when: not ansible_check_mode and (pinwright_plan.rc != 0 or (pinwright_plan.stdout | from_json).changed)
  diff: false
  changed_when: false
