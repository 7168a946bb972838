package gogen

import (
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/ir"
)

func newView(schema, name string, columns ...string) *ir.View {
	v := &ir.View{Name: ir.Name{Schema: schema, Name: name}, Query: "SELECT 1", Target: ir.Target{Keyed: true}}
	for i, column := range columns {
		v.Target.Columns = append(v.Target.Columns, ir.Output{Name: column, Type: ir.Integer})
		v.Target.Key = append(v.Target.Key, i)
	}
	return v
}

func generate(t *testing.T, views ...*ir.View) map[string][]byte {
	t.Helper()
	files, err := Package(&ir.Program{Views: views}, Options{Name: "views", Fingerprint: func(*ir.View) string { return "f" }, Install: true})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestIdentifiers(t *testing.T) {
	for _, c := range [][3]string{
		{"customer_id", "CustomerID", "customerID"},
		{"id", "ID", "id"},
		{"createdAt", "CreatedAt", "createdAt"},
		{"TOTAL SALES", "TotalSales", "totalSales"},
		{"type", "Type", "type_"},
		{"string", "String", "string_"},
		{"2024_q1", "X2024Q1", "key2024Q1"},
		{"été", "Été", "été"},
		{"名前", "X名前", "名前"},
		{"?column?", "Column", "column"},
		{"%", "X", "key"},
	} {
		if got := [3]string{c[0], exported(c[0]), parameter(c[0])}; got != c {
			t.Errorf("got %q, want %q", got, c)
		}
	}
}

func TestCollisionsDoNotDependOnOrder(t *testing.T) {
	want := map[ir.Name][2]string{
		{Schema: "public", Name: "sales"}:     {"Sales", "sales_view.go"},
		{Schema: "eu", Name: "sales"}:         {"EuSales", "eu_sales_view.go"},
		{Schema: "eu", Name: "costs"}:         {"Costs", "costs_view.go"},
		{Schema: "public", Name: "sales_row"}: {"SalesRow_2", "sales_row_view.go"},
		{Schema: "public", Name: "all"}:       {"All_2", "all_view.go"},
		{Schema: "public", Name: "x_linux"}:   {"XLinux", "x_linux_view.go"},
	}
	var views []*ir.View
	for name := range want {
		views = append(views, newView(name.Schema, name.Name))
	}
	for range 2 {
		for _, v := range newPackage(&ir.Program{Views: views}).views {
			if got := [2]string{v.name, v.file}; got != want[v.Name] {
				t.Errorf("%s is named %v, want %v", v.Name, got, want[v.Name])
			}
		}
		slices.Reverse(views)
	}
}

func TestPagingTakesNoNameOfAView(t *testing.T) {
	views := newPackage(&ir.Program{Views: []*ir.View{newView("public", "sales", "k"), newView("public", "sales_after", "k")}}).views
	if got, want := [2]string{views[0].listAfter, views[1].name}, [2]string{"ListSalesAfter_2", "SalesAfter"}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPackageWithoutInstallEmbedsNothing(t *testing.T) {
	program := &ir.Program{Views: []*ir.View{newView("public", "sales", "k")}}
	files, err := Package(program, Options{Name: "views", Fingerprint: func(*ir.View) string { return "f" }})
	if err != nil || len(files) != 2 {
		t.Fatal(len(files), err)
	}
	for name, source := range files {
		if regexp.MustCompile(`(?i)embed|install`).Match(source) {
			t.Errorf("%s:\n%s", name, source)
		}
	}
}

func TestANewColumnOnlyAddsLines(t *testing.T) {
	changed, other := newView("public", "a", "key1", "some_key"), newView("public", "b", "k")
	before := generate(t, changed, other)
	changed.Target.Key = []int{0, 2}
	changed.Target.Columns = slices.Insert(changed.Target.Columns, 1, ir.Output{Name: "more", Type: ir.Integer})
	after := generate(t, changed, other)
	for name := range before {
		kept := regexp.MustCompile(`(?im)^.*\bmore\b.*\n`).ReplaceAll(after[name], nil)
		if string(kept) != string(before[name]) {
			t.Errorf("%s changed in other lines:\n%s", name, after[name])
		}
	}
}

func TestRefusesAnInvalidPackageName(t *testing.T) {
	for _, name := range []string{"", "_", "type", "my-views", "a\nb"} {
		if _, err := Package(&ir.Program{}, Options{Name: name}); err == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}

var (
	portableFile = regexp.MustCompile(`^[a-z0-9][a-z0-9_]*\.go$`)
	directive    = regexp.MustCompile(`(?m)^\s*//(\s*\+build\s|go:(build|generate)|line )`)
)

// FuzzText checks that whatever a user wrote stays text, and that no declaration is made twice.
func FuzzText(f *testing.F) {
	f.Add("all", "ALL", "SELECT a\n\n+build\n")
	f.Add("`", "*/\r\n\ufeff", "+build x\n//go:generate true\r\x00")
	f.Add("list_a", "a", "- 1\n- 2")
	f.Add("ǅ", "\u0345", "\xff")
	f.Add("a", "a_row", "")
	f.Fuzz(func(t *testing.T, a, b, query string) {
		if a == b {
			b += "'"
		}
		first, second := newView("public", a, a, b), newView(a, b, b)
		first.Query = query
		second.Target.Columns[0].Type = ir.Type{Kind: ir.EnumType, Name: ir.Name{Schema: b, Name: a}, Labels: []string{a, b}}
		files := generate(t, first, second)
		if len(files) != 4 {
			t.Errorf("the files are %v", slices.Collect(maps.Keys(files)))
		}
		declared := scope{}
		for name, source := range files {
			formatted, _ := format.Source(source)
			if !portableFile.MatchString(name) || directive.Match(source) || string(formatted) != string(source) ||
				!strings.HasPrefix(string(source), "// Code generated by trellisc. DO NOT EDIT.\n") {
				t.Errorf("%q:\n%s", name, source)
			}
			if names := declarations(t, source); !declared.take(names) {
				t.Errorf("one of %v is declared twice", names)
			}
		}
	})
}

func declarations(t *testing.T, source []byte) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			names = append(names, node.Name.Name)
			return false
		case *ast.TypeSpec:
			names = append(names, node.Name.Name)
		case *ast.ValueSpec:
			names = append(names, node.Names[0].Name)
		}
		return true
	})
	return names
}
