- name: List the profiles
  ansible.builtin.command:
    argv: ["{{ pinwright_folder }}/venv/bin/pinwright", status, --json]
  register: pinwright_status
  check_mode: false
  changed_when: false

- name: Bring the profile to its state
  vars:
    pinwright_name: "{{ pinwright_profile | default((pinwright_result.stdout | default(pinwright_plan.stdout | default('{}')) | from_json).name | default('default')) }}"
    pinwright_found: "{{ (pinwright_status.stdout | from_json).profiles | selectattr('name', 'eq', pinwright_name) | list }}"
    pinwright_runs: "{{ pinwright_found | selectattr('running') | list }}"
    pinwright_steps: "{{ ([['start', '--detach']] if pinwright_state == 'started' and not pinwright_runs else [])
      + ([['stop']] if pinwright_state != 'started' and pinwright_runs else [])
      + ([['remove', '--yes']] if pinwright_state == 'absent' and pinwright_found else []) }}"
  block:
    - name: Run Pinwright
      ansible.builtin.command:
        argv: "{{ [pinwright_folder ~ '/venv/bin/pinwright'] + item + ['--name', pinwright_name] }}"
      loop: "{{ pinwright_steps }}"
      when: not ansible_check_mode

    - name: Report what would be run
      ansible.builtin.debug:
        var: pinwright_steps
      when: ansible_check_mode
      changed_when: pinwright_steps | length > 0
