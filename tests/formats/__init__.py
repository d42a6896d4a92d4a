from pathlib import Path

OLD_FILES = Path(__file__).parent / "written_by_0_4_1"
OLD_CHECKPOINT, OLD_EXPORT = OLD_FILES / "checkpoint.pt", OLD_FILES / "export"
