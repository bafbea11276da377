# For a repository that has this folder's files at its top, as .github/workflows/skills.yml.
name: skills
on: pull_request
permissions:
  contents: read
jobs:
  skills:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # Your own, which has pigo-harness.
      - run: ./ci.sh "origin/$GITHUB_BASE_REF"
        env:
          HARNESS_MODEL: anthropic/claude-sonnet-5-6 # Named, so that a missing key fails and nothing is scripted.
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: eval-results
          path: eval-results
