- name: Set up a local LLM engine
  hosts: all
  gather_facts: false
  roles:
    - pinwright
