"""Which kind of file system a location is on."""

from dkernel.storage.files import Files
from dkernel.storage.local import LocalFiles
from dkernel.storage.location import Location


def files_at(location: Location) -> Files:
    """The files on a disk or on a server, as the location says."""
    if location.is_local:
        return LocalFiles(location)
    from dkernel.storage.protocols import HttpFiles, S3Files
    from dkernel.storage.remote import RemoteFiles

    if location.is_s3:
        return S3Files(location)
    return HttpFiles(location) if location.is_http else RemoteFiles(location)
