"""One module for each way in which users keep their data.

A layout has one function, `find(source)`. It returns None where the source is not of its kind, and otherwise a
`Dataset`, or a `Listing` of photos that are then checked. The first layout in `LAYOUTS` that finds something is used.
"""

from robustsign.data.layouts import (
    celeba,
    chairs3d,
    dsprites,
    faces3d,
    folders,
    npz,
    rendered,
    shapes3d,
    table,
    teapots,
)

LAYOUTS = (rendered, dsprites, teapots, shapes3d, faces3d, chairs3d, celeba, npz, table, folders)
