from boxwise._support.spelling import as_command, either, setting


def spelled():
    return [setting("max_boxes"), setting("box_format", "xywh"), setting("class_offset", 0), setting("per_class", True)]


def test_the_library_names_keywords_and_a_command_names_options():
    with as_command():
        assert spelled() == ["--max-boxes", "--box-format xywh", "--class-offset 0", "--per-class"]
        assert either("fit()", "boxwise fit") == "boxwise fit"
    assert spelled() == ["max_boxes=", "box_format='xywh'", "class_offset=0", "per_class=True"]
    assert either("fit()", "boxwise fit") == "fit()"
