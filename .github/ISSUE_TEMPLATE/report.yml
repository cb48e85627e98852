name: Report a problem or a result
description: Reports from real WSL, Windows, macOS and Strata machines are the most useful, also when everything worked.
body:
  - type: textarea
    attributes:
      label: What happened
      description: The command that you ran, what it printed, and what you expected.
    validations:
      required: true
  - type: textarea
    attributes:
      label: The output of pinwright doctor
      description: It holds no secret, user name or prompt text. Its machine part may become one of our tests.
      render: text
    validations:
      required: true
