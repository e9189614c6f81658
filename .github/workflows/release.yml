name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the version comes from the tags
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          # go.mod names the oldest Go that works, which lacks its later fixes.
          go-version: "1.26"
          check-latest: true
      # Building an image from packages needs root here: Ubuntu restricts user namespaces.
      - run: sudo --preserve-env env "PATH=$PATH" make test
      - run: sudo --preserve-env env "PATH=$PATH" make dist
      - run: sudo chown --recursive "$USER" . "$HOME/go" "$HOME/.cache"
      - name: Publish, with the changelog's newest section as the notes
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk '/^## /{n++; next} n == 1' CHANGELOG.md > "$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file "$RUNNER_TEMP/notes.md"
