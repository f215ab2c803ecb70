"""Show results to people, as text, tables, plots and HTML pages.

- `wording` has the names and number formats that all the others share.
- `tables` and `sentences` describe one network in plain text, which `terminal` prints.
- `frames` flattens runs into the rows of results.csv, and `seed_table` averages those over seeds.
- `run_plots` and `sweep_plots` draw with the help of `axes`. Only these three import Matplotlib.
- `pages` puts text and plots together as HTML, and has the public `write_report`.
- `tensorboard` is a callback that logs each evaluation.
"""
