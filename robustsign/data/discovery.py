from robustsign.data.labels import label_key

__all__ = ["label_key"]
