from robustsign.data.layouts import (
    celeba,
    chairs3d,
    coco,
    dsprites,
    faces3d,
    folders,
    gtsdb,
    npy,
    npz,
    rendered,
    roboflow,
    shapes3d,
    table,
    teapots,
    voc,
    yolo,
)

LAYOUTS = (
    rendered,
    *(dsprites, teapots, shapes3d, faces3d, chairs3d, celeba),
    *(npz, npy),
    *(roboflow, gtsdb, coco, yolo, voc),
    *(table, folders),
)
