"""SEG files written by highdicom, and RTSTRUCT files written tag by tag."""

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes

TUMOUR = (codes.SCT.MorphologicallyAbnormalStructure, codes.SCT.Neoplasm)
LIVER = (codes.SCT.AnatomicalStructure, codes.SCT.Liver)
DEFAULT = (codes.SCT.Tissue, codes.SCT.Tissue)


def write_seg(path, sources, masks, kinds=None, kind="BINARY"):
    descriptions = [
        hd.seg.SegmentDescription(n, f"segment {n}", *coding, "MANUAL")
        for n, coding in enumerate(kinds or [TUMOUR] * len(masks), 1)
    ]
    images = [pydicom.dcmread(source) for source in sources]
    seg = hd.seg.Segmentation(
        images, np.stack(masks, -1), kind, descriptions, hd.UID(), 9, hd.UID(), 1, "m", "m", "1", "1"
    )
    seg.save_as(path)
    return path


def box(x, y, z):
    return [(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)]


def write_rtstruct(path, source, structures, frame=None):
    dataset = pydicom.dcmread(source, stop_before_pixels=True)
    dataset.Modality, dataset.SeriesInstanceUID = "RTSTRUCT", "1.2.3.4"
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    for number, (name, polygons) in enumerate(structures.items(), 1):
        roi, contours = pydicom.Dataset(), pydicom.Dataset()
        roi.ROINumber, roi.ROIName, roi.ReferencedFrameOfReferenceUID = (
            number,
            name,
            frame or dataset.FrameOfReferenceUID,
        )
        contours.ReferencedROINumber, contours.ContourSequence = number, [pydicom.Dataset() for _ in polygons]
        for contour, polygon in zip(contours.ContourSequence, polygons, strict=True):
            contour.ContourGeometricType, contour.ContourData = "CLOSED_PLANAR", np.ravel(polygon).tolist()
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.append(contours)
    dataset.save_as(path)
    return path
