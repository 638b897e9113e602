#!/usr/bin/env bash
# images.sh TOOLS PORTCULLIS: imports stand-ins for the three base images, made of this machine's files.
set -euo pipefail
tools=$1 portcullis=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

start() {
    root=$work/$1
    mkdir -p "$root"/{bin,etc,tmp}
    chmod 0755 "$root"
    chmod 1777 "$root/tmp"
    echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
    echo 'root:x:0:' >"$root/etc/group"
    cp "$tools/debian/bin/busybox" "$root/bin/"
    for name in sh cp mkdir chmod grep; do
        ln -s busybox "$root/bin/$name"
    done
}

libraries_of() {
    ldd "$@" | grep -o '/[^ ]* (' | tr -d ' (' | sort -u | xargs cp -L --parents -t "$root"
}

finish() {
    tar -C "$root" -c . | docker import - "stand-in/${root##*/}"
}

# Its cargo hands over the binary that is under test, if it was given the sources.
start rust
cp -L --parents -t "$root" /etc/ssl/certs/ca-certificates.crt /usr/bin/ldd /bin/bash
strip -o "$root/built" "$portcullis"
libraries_of "$portcullis" /bin/bash
cat >"$root/bin/cargo" <<'END'
#!/bin/sh -e
test -f Cargo.lock -a -f cli/src/main.rs -a ! -e target -a ! -e .git
mkdir -p target/release
cp /built target/release/portcullis
END
chmod +x "$root/bin/cargo"
finish

start python
library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
cp -L --parents -t "$root" /usr/bin/python3 /usr/bin/timeout
tar -C / -c --exclude 'config-*' --exclude test "${library#/}" | tar -C "$root" -x
libraries_of /usr/bin/python3 /usr/bin/timeout "$library"/lib-dynload/*.so
finish

start vault
cp -L "$(command -v vault)" "$root/bin/vault"
# It links no library, but may name the loader.
libraries_of /bin/bash
finish
