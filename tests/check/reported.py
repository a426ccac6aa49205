"""From each public report, by repository and number, to its test.

A test without a file is in test_user_reports.py.
"""

_DIAGNOSIS = "doctor/test_diagnosis.py::"
_GUARDS = "training/test_guards.py::"
_SSD = "detectors/test_ssd.py::"
_DARKNET_TRAINING = "darknet/test_training.py::"
_DARKNET_MODELS = "darknet/test_pretrained.py::"

REPORTS = {
    "rbgirshick/py-faster-rcnn#579": "test_a_forks_layer_runs",
    "zhangliliang/RPN_BF#3": "test_filter_stride_is_dilation",
    "YuwenXiong/py-R-FCN#37": "test_a_forks_layer_runs",
    "rbgirshick/fast-rcnn#31": "test_faster_rcnns_python_layer_is_built_in",
    "sfzhang15/RefineDet#25": "test_a_head_for_other_classes",
    "NVIDIA/DIGITS#1331": "test_batch_norm_blobs_of_either_dialect",
    "wy1iu/sphereface#103": _GUARDS + "test_a_loss_stuck_at_its_cap_is_divergence",
    "razorx89/caffe-wrn-generator#1": (
        "caffe/test_nets.py::test_the_loss_is_capped_but_not_its_gradient_and_nan_is_never_accurate"
    ),
    "rbgirshick/py-faster-rcnn#19": "test_a_voc_box_that_starts_at_0",
    "rbgirshick/py-faster-rcnn#268": "test_a_voc_box_of_negative_width",
    "BVLC/caffe#5353": "test_a_batch_of_5000",
    "aharley/segaware#3": "test_one_picture_that_does_not_fit",
    "rbgirshick/py-faster-rcnn#2": _DIAGNOSIS + "test_diagnosis",
    "BVLC/caffe#2432": _DIAGNOSIS + "test_a_device_that_gives_wrong_numbers_fails_its_probe",
    "BVLC/caffe#2594": "test_a_mean_larger_than_the_input",
    "BVLC/caffe#4113": "test_a_mean_of_another_size_than_the_database",
    "BVLC/caffe#6992": "data/test_commands.py::test_odd_sizes_are_pointed_out_or_skipped",
    "BVLC/caffe#2128": "test_a_database_that_outgrows_its_map",
    "BVLC/caffe#2706": "test_a_database_that_is_elsewhere",
    "BVLC/caffe#2143": "test_a_label_as_large_as_num_output",
    "BVLC/caffe#5255": "test_a_list_whose_lines_end_in_a_space",
    "AlexeyAB/darknet#774": "test_darknet_files_with_crlf_or_spaces",
    "pjreddie/darknet#147": "test_darknet_files_with_crlf_or_spaces",
    "jolibrain/deepdetect#763": (
        "faults/test_databases.py::test_11_a_png_that_goes_bad_after_the_first_epoch"
    ),
    "NVIDIA/DIGITS#1079": "test_a_truncated_jpeg_in_a_database",
    "weiliu89/caffe#669": _SSD
    + "test_a_sampled_crop_never_leaves_the_image_and_meets_its_constraint",
    "weiliu89/caffe#863": "faults/test_images.py::test_a_read_that_hangs_costs_one_sample",
    "weiliu89/caffe#612": _SSD + "test_the_background_label_on_a_box_is_explained",
    "weiliu89/caffe#772": "test_a_test_net_and_a_label_map_with_other_classes",
    "weiliu89/caffe#152": _SSD + "test_names_outside_the_classes_are_listed_with_their_counts",
    "weiliu89/caffe#110": (
        "data/test_records.py::test_grey_among_colour_is_converted_even_when_it_comes_first"
    ),
    "CMU-Perceptual-Computing-Lab/openpose#76": "test_half_of_a_caffemodel",
    "jolibrain/deepdetect#58": (
        "server/test_services.py::test_a_model_is_published_only_once_it_has_loaded_whole"
    ),
    "jolibrain/deepdetect#748": (
        "server/test_train.py::test_fine_tuning_from_a_list_renames_the_last_layer"
    ),
    "jolibrain/deepdetect#205": (
        "server/test_train.py::test_jobs_take_turns_and_a_snapshot_needs_resume"
    ),
    "AlexeyAB/darknet#8616": (
        "compat/test_darknet.py::test_a_list_goes_on_past_a_bad_image_and_ignored_flags_are_named"
    ),
    "pjreddie/darknet#611": "test_darknet_files_with_crlf_or_spaces",
    "AlexeyAB/darknet#1478": "test_filters_by_the_formula_of_yolov2",
    "AlexeyAB/darknet#1728": "test_a_wrong_annotation",
    "AlexeyAB/darknet#3895": "test_a_wrong_annotation",
    "pjreddie/darknet#1726": "test_labels_in_a_folder_beside_the_images",
    "AlexeyAB/darknet#5364": "test_predicting_from_another_folder",
    "AlexeyAB/darknet#1320": "test_weights_that_are_past_max_batches",
    "AlexeyAB/darknet#6217": (
        _DARKNET_TRAINING + "test_a_missing_backup_folder_is_made_and_numbered_weights_kept"
    ),
    "AlexeyAB/darknet#8685": "test_a_shortcut_between_maps_of_different_sizes",
    "AlexeyAB/darknet#6528": "test_relu6_and_a_wide_maxpool_on_each_device",
    "opencv/opencv#22197": "darknet/test_predict.py::test_boxes_come_back_in_the_pictures_pixels",
    "AlexeyAB/darknet#5435": _DARKNET_MODELS + "test_logits_are_darknets",
    "AlexeyAB/darknet#7808": _DARKNET_TRAINING + "test_a_detector_learns_to_find_squares",
    "AlexeyAB/darknet#8669": "test_a_validation_batch_is_tried_before_the_first_step",
    "AlexeyAB/darknet#2184": "test_memory_is_weighed_at_the_largest_size",
    "AlexeyAB/darknet#127": (
        "darknet/test_augmentation.py::test_random_sizes_keep_the_shape_of_a_net_that_is_not_square"
    ),
    "AlexeyAB/darknet#3851": _DARKNET_MODELS + "test_load_then_save_gives_the_same_bytes",
    "AlexeyAB/darknet#5451": "export/test_command.py::test_nms_gives_what_predict_finds",
    "AlexeyAB/darknet#7749": _DARKNET_MODELS + "test_finds_what_darknet_finds",
    "AlexeyAB/darknet#983": "test_the_validation_loss_is_recorded_and_charted",
    "AlexeyAB/darknet#5615": _DARKNET_TRAINING + "test_a_detector_learns_to_find_squares",
    "AlexeyAB/darknet#3233": _DARKNET_TRAINING + "test_a_detector_learns_to_find_squares",
}
