"""Small nnU-Net model folders with random weights, and nnU-Net's own predictor to compare with."""

import json
import os

import numpy as np
import torch

for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
    os.environ.setdefault(variable, "unused")

from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor  # noqa: E402
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans  # noqa: E402
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager  # noqa: E402

SEEN = {
    "CT": {"min": -1000, "median": 30, "mean": 20, "std": 120, "percentile_00_5": -400, "percentile_99_5": 300},
    "PET": {"min": 0.1, "median": 4, "mean": 5, "std": 4, "percentile_00_5": 0.5, "percentile_99_5": 30},
}


def describe(
    channels=(("PET", "ZScoreNormalization"),),
    spacing=(3, 4, 5),
    patch=(8, 16, 16),
    widths=(4, 8, 8),
    residual=False,
    old=False,
    norm="instancenorm.InstanceNorm",
    masked=False,
    transpose=(0, 1, 2),
    labels=None,
    **dataset,
):
    """plans.json and dataset.json. The configuration to use is `child`, which inherits all but its spacing."""
    axes, stages = len(patch), len(widths)
    strides, kernels = [[1] * axes] + [[2] * axes] * (stages - 1), [[3] * axes] * stages
    config = {"patch_size": patch, "spacing": [9] * axes, "preprocessor_name": "DefaultPreprocessor", "batch_size": 2}
    config |= {
        "normalization_schemes": [scheme for _, scheme in channels],
        "use_mask_for_norm": [masked] * len(channels),
    }
    for part, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        config[f"resampling_fn_{part}"] = "resample_data_or_seg_to_shape"
        config[f"resampling_fn_{part}_kwargs"] = {
            "is_seg": part == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": None,
        }
    if old:
        config |= {
            "UNet_class_name": "PlainConvUNet",
            "UNet_base_num_features": widths[0],
            "unet_max_num_features": widths[-1],
        }
        config |= {
            "pool_op_kernel_sizes": strides,
            "conv_kernel_sizes": kernels,
            "num_pool_per_axis": [stages - 1] * axes,
        }
        config |= {"n_conv_per_stage_encoder": [2] * stages, "n_conv_per_stage_decoder": [2] * (stages - 1)}
    else:
        options = {"n_stages": stages, "features_per_stage": widths, "conv_op": f"torch.nn.modules.conv.Conv{axes}d"}
        options |= {
            "kernel_sizes": kernels,
            "strides": strides,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
            "conv_bias": True,
        }
        options |= {"norm_op": f"torch.nn.modules.{norm}{axes}d", "norm_op_kwargs": {"eps": 1e-5, "affine": True}}
        options |= {
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        }
        options["n_blocks_per_stage" if residual else "n_conv_per_stage"] = [2] * stages
        kind = (
            f"dynamic_network_architectures.architectures.unet.{'ResidualEncoderUNet' if residual else 'PlainConvUNet'}"
        )
        config["architecture"] = {
            "network_class_name": kind,
            "arch_kwargs": options,
            "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
        }
    plans = {
        "dataset_name": "Dataset001_Test",
        "plans_name": "plans",
        "image_reader_writer": "SimpleITKIO",
        "label_manager": "LabelManager",
    }
    plans |= {"transpose_forward": transpose, "transpose_backward": np.argsort(transpose).tolist()}
    plans["foreground_intensity_properties_per_channel"] = {
        str(n): SEEN.get(name, SEEN["PET"]) for n, (name, _) in enumerate(channels)
    }
    plans["configurations"] = {"parent": config, "child": {"inherits_from": "parent", "spacing": spacing}}
    dataset |= {"channel_names": {str(n): name for n, (name, _) in enumerate(channels)}, "file_ending": ".nii.gz"}
    return json.loads(json.dumps(plans)), dataset | {"labels": labels or {"background": 0, "tumour": 1}}


def network_of(plans, dataset):
    manager = PlansManager(json.loads(json.dumps(plans)))
    config, classes = manager.get_configuration("child"), manager.get_label_manager(dataset).num_segmentation_heads
    arguments = (
        config.network_arch_class_name,
        config.network_arch_init_kwargs,
        config.network_arch_init_kwargs_req_import,
    )
    return get_network_from_plans(*arguments, len(dataset["channel_names"]), classes, deep_supervision=False)


def write_model(root, plans, dataset, folds=1, weights=None, extra=None):
    folder = root / "Dataset001_Test/nnUNetTrainer__plans__child"
    for fold in range(folds):
        torch.manual_seed(fold)
        (folder / f"fold_{fold}").mkdir(parents=True)
        saved = {
            "network_weights": (weights or network_of(plans, dataset).state_dict()) | (extra or {}),
            "trainer_name": "nnUNetTrainer",
        }
        saved |= {"init_args": {"configuration": "child"}, "_best_ema": np.float64(0.5), "logging": [np.float32(1)]}
        saved["inference_allowed_mirroring_axes"] = tuple(range(len(plans["configurations"]["parent"]["patch_size"])))
        torch.save(saved, folder / f"fold_{fold}/checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return folder


def peer_predictor(folder, mirror=False):
    peer = nnUNetPredictor(
        use_mirroring=mirror, perform_everything_on_device=False, device=torch.device("cpu"), allow_tqdm=False
    )
    peer.initialize_from_trained_model_folder(str(folder), None)
    return lambda arrays, spacing: peer.predict_single_npy_array(np.stack(arrays), {"spacing": list(spacing)})
