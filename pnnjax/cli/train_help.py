"""The flags of `pnnjax train` that most runs need. A test keeps them in step with the settings."""

SHORT_HELP = """\
usage: pnnjax train [FLAGS]

Train a norm-constrained polynomial network, and track its gap against the
bounds. With no flags it trains on the digits that scikit-learn ships.

Data:
  --data NAME|FILE       a file, or a name from `pnnjax datasets`
  --data-dir FOLDER      where a named dataset's files are, if not downloaded
  --target COLUMN        what to predict (default: the last column)
  --ignore COLUMN ...    columns to leave out
  --classes 3,8          keep or merge classes; 0-4,5-9 makes two groups
  --subset M             count only this many training rows
  --test-data FILE       a separate file of test rows
  --test-fraction F      the share of rows to hold out (default: 0.2, or the
                         dataset's own test rows)
  --validation-fraction F
                         the share that picks the best weights (default: 0)

Network:
  --model NAME           cascade (default: the paper's), ccp, ncp, conv,
                         conv-ccp, mlp, or FILE.py:NAME
  --depth D              the number of matrices (default: 3)
  --width W ...          of all hidden layers, or of each (default: 128)
  --degree K ...         the power of all activations, or of each (default: 2)
  --bias, --no-bias      biases (default: for classifying a table)

Constraints:
  --p P                  the p of the (q,p) balls, from 1 to inf (default: 2)
  --radii R ...          one for each matrix (default: Theorem 4.3's)
  --constraint NAME ...  ball (default), spectral, row-l1, non-negative,
                         sparse(K), low-rank(R), orthogonal, none, or
                         FILE.py:NAME; for all matrices, or for each

Training:
  --objective NAME       accuracy (default), certificate, bound, paper,
                         fixed-scale, or FILE.py:NAME
  --epochs N             passes over the rows (default: to suit the data)
  --batch-size N         rows in a step (default: likewise)
  --learning-rate R      the peak rate (default: to suit the objective)
  --seed S               of the weights and the split (default: 0)

Guarantees:
  --pick-rows auto|N     train on rows that the network picks, and certify it
                         by counting them
  --delta D              the chance that a bound fails (default: 0.05)
  --candidates N         how many settings you compared on these rows
  --assume-independent   your word that the rows are honest draws, if they
                         fail a check

Files:
  --config FILE.toml     settings, which flags override
  --out FOLDER           where the run goes (default: a new one under runs/)
  --resume               continue the run in --out
  --init FOLDER          start from another run's weights

Examples:
  pnnjax train --data mnist --classes 3,8 --depth 2 --objective bound
  pnnjax train --data mine.csv --target price --out runs/mine

`pnnjax train --help-all` lists every flag, including those for reading files,
convolutions, augmentation, extensions and several devices."""
