package migration

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

// The up part of a migration says what it does in comment lines, from which later compiles learn what the
// database has. Each is one of these prefixes and a JSON object. Committed files hold them, so they never change.
const (
	headerLine    = "-- " + output.Header + "\n"
	packagePrefix = "-- trellisc package "
	recordPrefix  = "-- trellisc view "
)

// origin says whose migration a file is, and which core it needs.
type origin struct {
	// Most packages are called views. Within a folder of migrations Out tells them apart: the path from there to --out.
	// In a database, which several folders may migrate, Lineage does: the ID of the package's first record.
	Name    string `json:"name"`
	Out     string `json:"out"`
	Lineage string `json:"lineage,omitempty"`
	Format  int    `json:"format"`
}

func (o origin) is(other origin) bool { return o.Name == other.Name && o.Out == other.Out }

// mark is the package as the database knows it. It is empty for a migration of release 1.
func (o origin) mark() string {
	if o.Lineage == "" {
		return ""
	}
	return o.Name + " " + o.Lineage
}

// action is what a migration does to a view.
type action string

const (
	installs action = "install"
	removes  action = "remove"
	// keeps leaves the view in the database, but no longer as one of the package's.
	keeps action = "keep"
)

// record is one step in the history of a view. Like a commit it names the steps that its author knew
// to be the latest, so that two steps that did not know of one another can be told after a merge.
type record struct {
	Schema string   `json:"schema"`
	Name   string   `json:"name"`
	Action action   `json:"action"`
	ID     string   `json:"id"`
	After  []string `json:"after,omitempty"`

	Fingerprint string   `json:"fingerprint,omitempty"`
	Tables      []string `json:"tables,omitempty"`

	// sql is the view's script, which follows the line of a record that installs.
	sql string
	// path and origin are those of the migration.
	path   string
	origin origin
	// listed is false for the migrations of release 1, which promised never to remove a view.
	listed bool
}

func newRecord(by origin, does action, script emit.Script, heads []record) record {
	r := record{
		Schema: script.View.Schema, Name: script.View.Name, Action: does,
		Fingerprint: script.Fingerprint, Tables: script.Tables, sql: script.SQL, origin: by, listed: true,
	}
	for _, head := range heads {
		if head.listed {
			r.After = append(r.After, head.ID)
		}
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %q", by.Name, by.Out, r.view(), does, r.After, r.sql))
	r.ID = hex.EncodeToString(hash[:6])
	return r
}

func (r record) view() ir.Name { return ir.Name{Schema: r.Schema, Name: r.Name} }

func (r record) script() emit.Script {
	return emit.Script{View: r.view(), Fingerprint: r.Fingerprint, Tables: r.Tables, SQL: r.sql}
}

// endLine closes a view's script. No script can hold it, as it has a hash of the script.
func (r record) endLine() string { return "-- trellisc end " + r.ID + "\n" }

func (r record) String() string {
	if r.Action != installs {
		return jsonLine(recordPrefix, r)
	}
	return jsonLine(recordPrefix, r) + r.sql + r.endLine()
}

// jsonLine relies on JSON to escape the line breaks in a name.
func jsonLine[T origin | record](prefix string, value T) string {
	text, _ := json.Marshal(value) // strings and numbers cannot fail
	return prefix + string(text) + "\n"
}

// parse reads the records of an up part, and the origins that they stand under.
func parse(path, text string) (origins []origin, records []record, err error) {
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		if fields, ok := strings.CutPrefix(line, packagePrefix); ok {
			origins = append(origins, origin{})
			err = json.Unmarshal([]byte(fields), &origins[len(origins)-1])
		} else if fields, ok := strings.CutPrefix(line, recordPrefix); ok && len(origins) > 0 {
			r := record{path: path, origin: origins[len(origins)-1], listed: true}
			if err = json.Unmarshal([]byte(fields), &r); err == nil && r.Action == installs {
				if r.sql, text, ok = strings.Cut(text, r.endLine()); !ok {
					err = fmt.Errorf("the SQL of %s does not end in the line %q", r.view(), strings.TrimSpace(r.endLine()))
				}
			}
			records = append(records, r)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s is damaged, so what it installs is unknown; restore it from version control: %w", path, err)
		}
	}
	return origins, records, nil
}

// sameSQL allows for editors that strip the spaces at the ends of lines. In a literal those change the fingerprint too.
func sameSQL(a, b string) bool {
	trim := func(sql string) string {
		var trimmed strings.Builder
		for line := range strings.Lines(sql) {
			trimmed.WriteString(strings.TrimRight(line, " \t\r\n") + "\n")
		}
		return trimmed.String()
	}
	return trim(a) == trim(b)
}
