name: Validate LLM configs
on: [push, pull_request]
permissions:
  contents: read
jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Install Pinwright
        env:
          SOURCE: ${{ vars.PINWRIGHT_SOURCE }} # git+URL@TAG
        run: pip install "$SOURCE"
      - name: Check the request against every machine
        run: |
          machines=()
          for file in machines/*.json; do machines+=(--machine "$file"); done
          pinwright validate --ci --from pinwright.toml "${machines[@]}" --junit reports/fleet.xml
      - name: Check the engine configs
        run: pinwright validate --ci configs/strata-*.json --set engine.version=0.1.45 --junit reports/configs.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: reports/
