#!/bin/sh
# What a job sees, as NAME=VALUE lines. The arguments are an allowed URL and a refused one.
say() { echo "$1=$(printf %s "$2" | tr -s '\t\n' '  ')"; }

say random "$(head -c 16 /dev/urandom | xxd -p)"
say time "$(date +%s)"
say id "$(id)"
say status "$(cat /proc/self/status)"
say mounts "$(cat /proc/mounts)"
say interfaces "$(ls /sys/class/net)"
say write "$(touch /etc/x 2>&1)"
say run "$(cp /bin/busybox /work/true && /work/true 2>&1)"
say vsock "$(/.portcullis/bin/socat -u /dev/null VSOCK-CONNECT:2:8888 2>&1)"
say allowed "$(wget -S -O /dev/null "$1" 2>&1)"
say refused "$(wget -O /dev/null "$2" 2>&1)"
say token "$(portcullis token billing --scope invoices:read)"
say argument "$3"
exit 7
