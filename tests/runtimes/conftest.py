import os

# Set before OpenVINO is imported, which otherwise reports its use.
os.environ["CI"] = "true"
