from lightning_ncf.cli import main

raise SystemExit(main())
