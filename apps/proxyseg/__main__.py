from proxyseg.lib.cli.main import main

raise SystemExit(main())
