# Copy to .github/workflows/hunt.yml, and change the build and the test's command.
name: Hunt for flaky failures
on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * *"

jobs:
  hunt:
    runs-on: ubuntu-latest
    container: debian:bookworm # The same QEMU as in images/Dockerfile, so the bundle replays there.
    steps:
      - name: Install emutrace
        env:
          EMUTRACE_SOURCE: ${{ vars.EMUTRACE_SOURCE }} # Whatever pip can install it from.
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates git python3-venv gcc \
            libc6-dev mmdebstrap qemu-system-arm gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          python3 -m venv /opt/emutrace
          /opt/emutrace/bin/pip install "$EMUTRACE_SOURCE"
          echo /opt/emutrace/bin >>"$GITHUB_PATH"
      - uses: actions/checkout@v4
      - name: Build
        run: aarch64-linux-gnu-gcc -O1 -g -pthread examples/race.c -o race
      - name: Hunt
        run: emutrace hunt --seeds 1:200 --junit hunt.xml --markdown hunt.md ./race
      - if: always()
        run: test ! -e hunt.md || cat hunt.md >>"$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failure
          path: |
            trace.*
            hunt.xml
