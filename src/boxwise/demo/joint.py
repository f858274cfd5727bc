"""The joint detector on the drawn scenes: from pixels alone, with no other detector."""

from pathlib import Path

from boxwise._support.progress import remark
from boxwise.demo.scenes import draw_scenes
from boxwise.formats import write_detections, write_truth
from boxwise.joint.model import JointDetector
from boxwise.joint.pictures import links, save_pictures
from boxwise.metrics import evaluate
from boxwise.report import write_report

_FIT_SCENES, _TEST_SCENES = 450, 200


def run_joint_demo(folder: Path) -> None:
    """Fit on some scenes, detect in others, print the figures, and leave every file in `folder`."""
    remark(f"Drawing {_FIT_SCENES + _TEST_SCENES} pages.")
    fit, test = draw_scenes(_FIT_SCENES, seed=1), draw_scenes(_TEST_SCENES, seed=2)
    for name, scenes in (("fit", fit), ("test", test)):
        scenes.save_images(folder / name)
        write_truth(scenes.truth, folder / f"{name}.json")
    model = JointDetector(words=512, side=256).fit(folder / "fit", fit.truth, cache=False)
    model.save(folder / "joint.boxwise")
    findings = model.detect(folder / "test", cache=False)
    write_detections(findings["learned"].detections, folder / "found.csv")
    save_pictures(model, folder / "pictures")
    write_report(model, None, test.truth, folder / "report.html", folder / "test")

    print(f"On {_TEST_SCENES} new pages, with one box for each class and page:\n")
    print(f"{'weights':10}{'AP50':>6}{'image AP':>10}")
    for name, found in findings.items():
        ap50, by_image = evaluate(found.detections, test.truth).ap50, found.image_ap(test.truth).mean()
        print(f"{name:10}{100 * ap50:6.1f}{100 * by_image:10.1f}")
    strongest = [f"{model.classes[link.source]} -> {model.classes[link.target]}" for link in links(model.weight_matrix)]
    print(f"\nThe strongest dependencies: {', '.join(strongest[:5]) or 'none'}.")
    image, held = next(iter(findings["learned"].present().items()))
    print(f"The classes found in {image}: {', '.join(map(str, held)) or 'none'}.")
    print("\nOpen report.html. The model is joint.boxwise, its boxes are found.csv, and its graph is in pictures/.")
