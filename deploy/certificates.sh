#!/bin/sh
# Usage: certificates.sh FOLDER
# Makes a private authority, and one key pair for the scheduler, the workers and the clients.
# Whoever has tls.key can run code on the cluster. The authority's key is not kept.
set -eu
umask 077
mkdir "$1"
cd "$1"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365"
openssl req -x509 $key -subj /CN=dkernel-authority -keyout ca.key -out ca.crt \
    -addext keyUsage=critical,keyCertSign
openssl req -x509 $key -subj /CN=dkernel -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
rm ca.key
