package migration

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// A migration of release 1 lists its views above the header, and below it has all of install.sql: a DO block for each.
var (
	release1Name  = regexp.MustCompile(`^[0-9]+_trellisc_(.+?)(\.up)?\.sql$`)
	release1List  = regexp.MustCompile(`(?m)^\s*-- trellisc maintains (.*?)\s*$`)
	release1Block = regexp.MustCompile(`(?m)^DO (\$view(?:_[0-9]+)?\$)\nDECLARE\n  _settings jsonb;\nBEGIN\n` +
		`IF trellis\.is_installed\('\w+', '(\w+)'\) THEN\n  RETURN;\nEND IF;\n_settings := trellis\.begin_install\(.*?, ARRAY\[(.*)\]::text\[\], `)
	literal = regexp.MustCompile(`'((?:[^']|'')*)'`)
)

// parseRelease1 returns the records of those of its views that are among known. No migration touches the others again.
func parseRelease1(path, above, below string, known []ir.Name) (origins []origin, records []record) {
	name, views := release1Name.FindStringSubmatch(filepath.Base(path)), release1List.FindAllStringSubmatch(above, -1)
	if name == nil || views == nil {
		return nil, nil
	}
	for _, view := range views {
		at := release1Block.FindStringSubmatchIndex(below)
		if at == nil {
			break
		}
		part := func(i int) string { return below[at[2*i]:at[2*i+1]] }
		closing := "\n" + part(1) + ";\n"
		body, rest, _ := strings.Cut(below[at[0]:], closing)
		if i := slices.IndexFunc(known, func(n ir.Name) bool { return n.String() == view[1] }); i >= 0 {
			r := record{
				Schema: known[i].Schema, Name: known[i].Name, Action: installs, Fingerprint: part(2),
				sql: "-- The view " + view[1] + ".\n" + body + closing, path: path, origin: origin{Name: name[1]},
			}
			for _, table := range literal.FindAllStringSubmatch(part(3), -1) {
				r.Tables = append(r.Tables, strings.NewReplacer("''", "'", `\\`, `\`).Replace(table[1]))
			}
			records = append(records, r)
		}
		below = rest
	}
	return []origin{{Name: name[1], Format: 1}}, records
}
