"""Small exports of labelling tools, with every kind of shape. All images are 200 by 100 pixels."""

CVAT_IMAGES = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version>
<meta><project><labels>
  <label><name>rock</name></label><label><name>pond</name></label><label><name>unused</name></label>
  <label><name>nose</name><parent>rock</parent></label>
</labels></project></meta>
<image id="0" name="a.jpg" subset="Validation" width="200" height="100">
  <box label="rock" xtl="10" ytl="40" xbr="50" ybr="60" rotation="90.00"/>
  <box label="rock" xtl="100" ytl="40" xbr="120" ybr="60" rotation="45.00">
    <attribute name="difficult">true</attribute>
  </box>
  <polygon label="pond" points="1,2;9,3;4,8" group_id="3"/>
  <polygon label="pond" points="20,20;30,20;25,28" group_id="3"/>
  <ellipse label="pond" cx="150" cy="50" rx="10" ry="10" rotation="30.00"/>
  <mask label="rock" rle="0, 12" left="5" top="6" width="4" height="3"/>
  <polyline label="rock" points="1,1;5,5"/><tag label="pond"/>
</image>
<image id="1" name="empty.jpg" subset="Validation" width="200" height="100"/>
<image id="2" name="a.jpg" subset="Train" width="200" height="100">
  <box label="pond" xtl="1" ytl="2" xbr="3" ybr="4"/>
</image>
</annotations>"""

CVAT_VIDEO = """<annotations><version>1.1</version>
<meta><task><size>4</size><start_frame>0</start_frame><stop_frame>3</stop_frame><frame_filter></frame_filter>
  <original_size><width>200</width><height>100</height></original_size></task></meta>
<track id="0" label="rock">
  <box frame="1" keyframe="1" outside="0" xtl="1" ytl="2" xbr="11" ybr="12"/>
  <box frame="2" keyframe="0" outside="0" xtl="2" ytl="2" xbr="12" ybr="12"/>
  <box frame="3" keyframe="1" outside="1" xtl="3" ytl="2" xbr="13" ybr="12"/>
</track>
</annotations>"""


def region(kind, key=None, **value):
    return {"id": key, "type": kind, "original_width": 200, "original_height": 100, "value": value}


_BOX = {"x": 10, "y": 20, "width": 20, "height": 10}
LABEL_STUDIO = [
    {
        "annotations": [
            {"updated_at": "2025-01-01", "result": [region("rectanglelabels", **_BOX, rectanglelabels=["stale"])]},
            {
                "updated_at": "2025-02-01",
                "result": [
                    region("rectanglelabels", "p", **_BOX, rotation=90, rectanglelabels=["rock"]),
                    region("rectangle", "q", **_BOX),
                    region("labels", "q", **_BOX, labels=["pond"]),
                    region("polygonlabels", "r", points=[[1, 2], [5, 3], [2, 9]], polygonlabels=["pond"]),
                    region("ellipselabels", "s", x=50, y=50, radiusX=5, radiusY=5, ellipselabels=["rock"]),
                    region("keypointlabels", "t", x=1, y=1, width=0.3, keypointlabels=["rock"]),
                    {"type": "choices", "value": {"choices": ["sunny"]}},
                ],
            },
        ],
        "predictions": [{"result": [region("rectanglelabels", **_BOX, rectanglelabels=["pond"]) | {"score": 0.75}]}],
        "data": {"image": "/data/upload/7/0a1b2c3d-my_yard.jpg"},
    },
    {"annotations": [{"result": []}], "predictions": [5], "data": {"photo": "/data/local-files/?d=set/no%20one.png"}},
    {"annotations": [{"result": [], "was_cancelled": True}], "data": {"image": "s3://bucket/skipped.jpg"}},
]
