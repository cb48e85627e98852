# The tests and the README's commands on real systems, against upstream's real releases.
name: Systems
on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"
permissions:
  contents: read
env:
  GITHUB_TOKEN: ${{ github.token }}
jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/readme
      - run: python3 bootstrap.py --test --ignore tests/real
  wsl:
    runs-on: windows-latest
    timeout-minutes: 45
    defaults:
      run:
        shell: wsl-bash {0}
    steps:
      - uses: actions/checkout@v4
      - uses: Vampire/setup-wsl@v6
        with:
          distribution: Ubuntu-24.04
      - run: git clone . ~/pinwright
      - run: cd ~/pinwright && bash .ci/readme
      - run: cd ~/pinwright && python3 bootstrap.py --test --ignore tests/real
