package emit

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed core/*.sql
var coreFiles embed.FS

// coreVersion is the version of the trellis schema. It rises with every released
// change to core/: an install upgrades an older schema and leaves a newer one alone.
const coreVersion = 1

// migrations[i] turns what version i stores into what version i+1 does. It is empty where only routines changed.
var migrations = [coreVersion]string{coreFile("storage")}

// routines are replaced whole by every upgrade, in this order, as SQL-standard bodies are bound at once.
var routines = []string{
	"values", "basics", "capture", "append", "log", "images", "plans", "page", "build", "quarantine", "isolate", "recompute",
	"locks", "definitions", "audit", "verify", "repair", "tidy", "target", "dependents", "switch", "install", "uninstall", "step", "status", "commands",
}

// queueInstalls makes installs and uninstalls take turns.
const queueInstalls = "PERFORM pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('trellis'), 0);"

// requireOwner says who has to run the file, where PostgreSQL would only deny access to a schema.
const requireOwner = `IF NOT pg_catalog.pg_has_role((SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'), 'USAGE') THEN
  RAISE insufficient_privilege USING
    MESSAGE = 'the views of this database are maintained by role ' || (SELECT nspowner::regrole FROM pg_catalog.pg_namespace WHERE nspname = 'trellis'),
    HINT = 'Run this as that role. It must own the tables that the views read, or be a member of their owners.';
END IF;`

// Core returns the part of every install.sql that all views share: the trellis schema.
func Core() string { return core(migrations[:]) }

func core(migrations []string) string {
	var sql strings.Builder
	fmt.Fprintf(&sql, `-- The trellis schema, version %[1]d. It is the same for all views; theirs follow it.
DO $trellis$
DECLARE
  installed integer := 0;
  search_path constant text := pg_catalog.current_setting('search_path');
  role constant text := pg_catalog.current_setting('role');
BEGIN
%[2]s
%[3]s
IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'format_version' AND pronamespace = pg_catalog.to_regnamespace('trellis')) THEN
  installed := trellis.format_version();
END IF;
IF installed >= %[1]d THEN
  RETURN;
END IF;
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
PERFORM set_config('role', pg_get_userbyid(nspowner), true) FROM pg_namespace WHERE nspname = 'trellis' AND installed > 0;

`, len(migrations), queueInstalls, requireOwner)
	for version, migration := range migrations {
		fmt.Fprintf(&sql, "IF installed <= %d THEN\n%sEND IF;\n\n", version, migration)
	}
	for _, name := range routines {
		sql.WriteString(coreFile(name) + "\n")
	}
	fmt.Fprintf(&sql, `CREATE OR REPLACE FUNCTION trellis.format_version() RETURNS integer LANGUAGE sql STABLE RETURN %d;
PERFORM trellis.make_private('trellis');
PERFORM trellis.make_private('trellis_log') WHERE installed = 0;
PERFORM set_config('role', role, true), set_config('search_path', search_path, true);
END $trellis$;
`, len(migrations))
	return sql.String()
}

// coreFile runs a file through EXECUTE, as early releases of PostgreSQL 15 cannot read BEGIN ATOMIC inside PL/pgSQL.
func coreFile(name string) string {
	text, _ := coreFiles.ReadFile("core/" + name + ".sql") // a test installs the result, so a wrong name cannot pass
	return "EXECUTE $file$\n" + string(text) + "$file$;\n"
}
