# Publishes a release from a tag such as v0.5.0. docs/releasing.md has the variable and the secrets that it needs.
name: release

on:
  push:
    tags: ["v*"]

permissions: {contents: read}

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  macos:
    runs-on: macos-latest
    steps:
    - uses: actions/checkout@v5
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-apple-darwin,x86_64-apple-darwin
    - run: cargo release-files --platforms darwin-amd64,darwin-arm64
    - uses: actions/upload-artifact@v4
      with: {name: macos, path: dist/}

  publish:
    needs: macos
    runs-on: ubuntu-latest
    permissions: {contents: write}
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
    - uses: actions/checkout@v5
    - name: Check that the tag is the version
      run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml && test -n "$IMAGE"
    - run: sudo apt-get update && sudo apt-get install -y buildah gcc-aarch64-linux-gnu skopeo
    - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
    - uses: actions/download-artifact@v5
      with: {name: macos, path: dist}
    - run: cargo release-files --image "$IMAGE" --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
    - name: Push the image
      env:
        REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        version=${GITHUB_REF_NAME#v}
        printenv REGISTRY_PASSWORD | skopeo login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}"
        skopeo copy --all "oci-archive:dist/sparkquota_${version}_image.tar" "docker://$IMAGE:$version"
    - name: Publish the files
      env:
        GH_TOKEN: ${{ github.token }}
      run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." dist/*
