package viewfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// tableNames reads a list of table names, and reports whether it is one. The empty text is the empty list.
func tableNames(list string) ([]ir.Name, bool) {
	var names []ir.Name
	for tokens := source.Lex(list); len(tokens) > 0; {
		if len(names) > 0 {
			if !tokens[0].Is(",") {
				return nil, false
			}
			tokens = tokens[1:]
		}
		switch {
		case len(tokens) >= 3 && tokens[0].IsName() && tokens[1].Is(".") && tokens[2].IsName():
			names, tokens = append(names, ir.Name{Schema: tokens[0].Name(), Name: tokens[2].Name()}), tokens[3:]
		case len(tokens) >= 1 && tokens[0].IsName():
			names, tokens = append(names, ir.Name{Name: tokens[0].Name()}), tokens[1:]
		default:
			return nil, false
		}
	}
	return names, true
}

func parseTables(value, _ string) (string, error) {
	if _, ok := tableNames(value); !ok {
		return "", errors.New("give the names of tables with commas between them, such as 'orders, shop.customers'")
	}
	return value, nil
}

// tables returns the tables that a setting names, qualified as a query at this point of the file would find them.
func (r *Reader) tables(setting string) []ir.Name {
	names, _ := tableNames(r.settings.values[setting])
	for i, name := range names {
		if view := r.firstView([]ir.Name{name}); view != nil {
			if names[i] = view.Name; view.Declared.Live {
				names[i].Name += catalog.StoredSuffix
			}
		} else if relation := r.Catalog.Relation(r.settings.path, name); relation != nil {
			names[i] = cmp.Or(relation.StoredIn(), relation).QualifiedName()
		} else if name.Schema == "" {
			names[i].Schema = ddl.CreationSchema(r.Catalog, r.settings.path)
		}
	}
	slices.SortFunc(names, func(a, b ir.Name) int { return strings.Compare(a.String(), b.String()) })
	return slices.Compact(names)
}

// declareStorage fills in what the file says to store and to look up, and reports where it contradicts itself.
func (r *Reader) declareStorage(declared *ir.Declared, span ir.Span) {
	declared.Store, declared.LookUp = r.tables("trellis.store"), r.tables("trellis.look_up")
	if declared.ReadSourcesOff && len(declared.LookUp) > 0 {
		r.Problems.Add(diag.Invalid, span, "trellis.look_up names a table, but trellis.read_sources is off", "remove one of the two settings")
	}
	for _, name := range declared.Store {
		if slices.Contains(declared.LookUp, name) {
			r.Problems.Add(diag.Invalid, span, fmt.Sprintf("%s is named by both trellis.store and trellis.look_up", name), "take it out of one of them")
		}
	}
}
