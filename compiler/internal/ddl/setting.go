package ddl

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/source"
)

// Setting is a SET, a RESET or a call of set_config.
type Setting struct {
	Name   string   // in lower case; empty for RESET ALL
	Values []string // none for RESET or DEFAULT
	Local  bool
}

// DefaultPath returns the search path of a file that sets none.
func DefaultPath() []string { return []string{"public"} }

// SettingOf returns the setting that a statement makes, if it makes one.
func SettingOf(node *pg.Node) (Setting, bool) {
	stmt := node.GetVariableSetStmt()
	if stmt == nil {
		return setConfig(node.GetSelectStmt())
	}
	if stmt.Kind == pg.VariableSetKind_VAR_SET_CURRENT || stmt.Kind == pg.VariableSetKind_VAR_SET_MULTI {
		return Setting{}, false
	}
	setting := Setting{Name: strings.ToLower(stmt.Name), Local: stmt.IsLocal}
	for _, arg := range stmt.Args {
		setting.Values = append(setting.Values, settingValue(arg))
	}
	return setting, true
}

// hourField is the modifier that the grammar gives INTERVAL '5' HOUR.
const hourField = 1 << 10

func settingValue(arg *pg.Node) string {
	cast := arg.GetTypeCast()
	if cast == nil {
		return constantText(arg.GetAConst())
	}
	// Only a time zone can be an interval, and the server takes one back in this form.
	text, fields := constantText(cast.Arg.GetAConst()), cast.TypeName.Typmods
	if len(fields) > 0 && fields[0].GetAConst().GetIval().GetIval() == hourField {
		hours, _, _ := strings.Cut(strings.ReplaceAll(text, ".", ":"), ":")
		if _, err := strconv.Atoi(hours); err == nil {
			text = hours + ":00"
		}
	} else if _, err := strconv.Atoi(text); err == nil && len(fields) > 0 {
		text += " minutes"
	}
	return "INTERVAL '" + text + "'"
}

func constantText(constant *pg.A_Const) string {
	switch value := constant.GetVal().(type) {
	case *pg.A_Const_Ival:
		return strconv.Itoa(int(value.Ival.GetIval()))
	case *pg.A_Const_Fval:
		return value.Fval.GetFval()
	case *pg.A_Const_Boolval:
		return strconv.FormatBool(value.Boolval.GetBoolval())
	}
	return constant.GetSval().GetSval()
}

func setConfig(stmt *pg.SelectStmt) (Setting, bool) {
	if len(stmt.GetTargetList()) != 1 || stmt.FromClause != nil || stmt.WhereClause != nil {
		return Setting{}, false
	}
	call := stmt.TargetList[0].GetResTarget().GetVal().GetFuncCall()
	if !slices.Contains(words(call.GetFuncname()), "set_config") || len(call.Args) != 3 {
		return Setting{}, false
	}
	name, value := call.Args[0].GetAConst().GetSval(), call.Args[1].GetAConst().GetSval()
	if name.GetSval() == "" || value == nil {
		return Setting{}, false
	}
	setting := Setting{Name: strings.ToLower(name.Sval), Values: []string{value.Sval}}
	setting.Local, _ = ParseBool(constantText(call.Args[2].GetAConst()))
	if setting.Name == "search_path" {
		setting.Values = SplitPath(value.Sval)
	}
	return setting, true
}

// SplitPath returns the names in the value of search_path.
func SplitPath(list string) []string {
	names := []string{""}
	for _, token := range source.Lex(list) {
		if token.Is(",") {
			names = append(names, "")
		} else {
			names[len(names)-1] += token.Name()
		}
	}
	return names
}

// Path returns the schemas of a search_path setting. "$user" is left out, as the role is not known.
func (s Setting) Path() []string {
	if s.Values == nil {
		return DefaultPath()
	}
	path := []string{}
	for _, name := range s.Values {
		name = source.Truncate(name, source.MaxName)
		if name != "" && name != "$user" && name != "pg_temp" && !slices.Contains(path, name) {
			path = append(path, name)
		}
	}
	return path
}

// ParseBool reads a boolean as PostgreSQL's settings and options do.
func ParseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "on", "1", "true", "tru", "tr", "t", "yes", "ye", "y":
		return true, true
	case "off", "of", "0", "false", "fals", "fal", "fa", "f", "no", "n":
		return false, true
	}
	return false, false
}

func (r *Replayer) set(setting Setting) {
	if setting.Name != "search_path" && setting.Name != "" {
		return
	}
	r.path = setting.Path()
	if !setting.Local {
		r.sessionPath = r.path
	}
}
