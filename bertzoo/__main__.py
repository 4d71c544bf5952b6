from bertzoo.cli import launch

launch()
