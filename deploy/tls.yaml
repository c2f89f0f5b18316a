# dask's settings for TLS, with the files of certificates.sh in /etc/dkernel/tls.
# A process with these settings accepts and makes no connection without a certificate.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /etc/dkernel/tls/ca.crt
      scheduler: &identity
        cert: /etc/dkernel/tls/tls.crt
        key: /etc/dkernel/tls/tls.key
      worker: *identity
      client: *identity
