"""What every other folder stands on: settings, errors, objectives, the group of workers and the migrations."""
