from robustsign.data.portable import PortableDataset as Packed
from robustsign.data.portable import make_portable as packed
from robustsign.data.portable import open_portable as unpacked

__all__ = ["Packed", "packed", "unpacked"]
