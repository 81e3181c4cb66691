name: Packages

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        arch: [arm64, armhf]
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo install cross --version 0.2.5 --locked
      - run: cross/build.sh ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: gonogo-${{ matrix.arch }}
          path: target/debian/*.deb
