package gogen

import (
	"github.com/dave/jennifer/jen"

	"github.com/trellisc/trellisc/ir"
)

// mapping says how values of one SQL type travel between the server and Go.
type mapping struct {
	notNull, nullable jen.Code
	// wire is the built-in type that pgx sees. Where it is not the column's own, cast is set.
	wire ir.Type
	cast bool
	// encodeAs names pgtype's constant for the OID of wire, if a key must be encoded before pgx sees it.
	encodeAs string
}

// builtin is a type that pgx reads in both formats. oid is its name in pgtype's constants.
type builtin struct {
	oid               string
	notNull, nullable jen.Code
}

func pgtype(name string) *jen.Statement { return jen.Qual(pgtypePath, name) }

// plain is a type that has a counterpart in Go, and one in pgtype for NULL.
func plain(oid, goType, nullable string) builtin {
	return builtin{oid, jen.Id(goType), pgtype(nullable)}
}

// same is a type whose Go value has room for NULL anyway.
func same(oid string, goType jen.Code) builtin { return builtin{oid, goType, goType} }

func own(name string) builtin { return same(name, pgtype(name)) }

func pointed(oid string, goType jen.Code) builtin {
	return builtin{oid, goType, jen.Op("*").Add(goType)}
}

func rangeOf(oid, bound string) builtin { return same(oid, pgtype("Range").Types(pgtype(bound))) }

func multirangeOf(oid, bound string) builtin {
	return same(oid, pgtype("Multirange").Types(rangeOf(oid, bound).notNull))
}

// Dates and timestamps keep pgtype's types even when never NULL, as time.Time has no infinity.
var builtins = map[string]builtin{
	"bool":    plain("Bool", "bool", "Bool"),
	"int2":    plain("Int2", "int16", "Int2"),
	"int4":    plain("Int4", "int32", "Int4"),
	"int8":    plain("Int8", "int64", "Int8"),
	"oid":     plain("OID", "uint32", "Uint32"),
	"float4":  plain("Float4", "float32", "Float4"),
	"float8":  plain("Float8", "float64", "Float8"),
	"numeric": own("Numeric"),

	"text":    plain("Text", "string", "Text"),
	"varchar": plain("Varchar", "string", "Text"),
	"bpchar":  plain("BPChar", "string", "Text"),
	"name":    plain("Name", "string", "Text"),
	"bytea":   same("Bytea", jen.Index().Byte()),
	"json":    same("JSON", jen.Qual("encoding/json", "RawMessage")),
	"jsonb":   same("JSONB", jen.Qual("encoding/json", "RawMessage")),
	"uuid":    own("UUID"),
	"bit":     same("Bit", pgtype("Bits")),
	"varbit":  same("Varbit", pgtype("Bits")),

	"date":        own("Date"),
	"time":        own("Time"),
	"timestamp":   own("Timestamp"),
	"timestamptz": own("Timestamptz"),
	"interval":    own("Interval"),

	"inet":    pointed("Inet", jen.Qual("net/netip", "Prefix")),
	"cidr":    pointed("CIDR", jen.Qual("net/netip", "Prefix")),
	"macaddr": same("Macaddr", jen.Qual("net", "HardwareAddr")),

	"point":   own("Point"),
	"line":    own("Line"),
	"lseg":    own("Lseg"),
	"box":     own("Box"),
	"path":    own("Path"),
	"polygon": own("Polygon"),
	"circle":  own("Circle"),

	"int4range": rangeOf("Int4range", "Int4"),
	"int8range": rangeOf("Int8range", "Int8"),
	"numrange":  rangeOf("Numrange", "Numeric"),
	"daterange": rangeOf("Daterange", "Date"),
	"tsrange":   rangeOf("Tsrange", "Timestamp"),
	"tstzrange": rangeOf("Tstzrange", "Timestamptz"),

	"int4multirange": multirangeOf("Int4multirange", "Int4"),
	"int8multirange": multirangeOf("Int8multirange", "Int8"),
	"nummultirange":  multirangeOf("Nummultirange", "Numeric"),
	"datemultirange": multirangeOf("Datemultirange", "Date"),
	"tsmultirange":   multirangeOf("Tsmultirange", "Timestamp"),
	"tstzmultirange": multirangeOf("Tstzmultirange", "Timestamptz"),
}

// element returns the type under any domains and one array.
func element(t ir.Type) ir.Type {
	base := t.Base()
	if base.Kind == ir.ArrayType {
		return base.Elem.Base()
	}
	return base
}

func mapType(t ir.Type, enums map[ir.Name]string) mapping {
	base, elem := t.Base(), element(t)
	wire := wireType(elem, base.Kind == ir.ArrayType)
	known := builtins[wire.Name.Name]
	m := mapping{notNull: known.notNull, nullable: known.nullable, wire: wire, cast: wire.Name != elem.Name}
	if elem.Kind == ir.EnumType {
		m.notNull, m.nullable = jen.Id(enums[elem.Name]), jen.Op("*").Id(enums[elem.Name])
	}
	switch {
	case base.Kind == ir.ArrayType:
		// Any array may hold NULLs and have several dimensions, whatever its declaration says.
		array := pgtype("Array").Types(m.nullable)
		return mapping{
			notNull: array, nullable: array, wire: ir.ArrayOf(wire),
			cast: m.cast || base.Elem.Kind == ir.DomainType, encodeAs: known.oid + "ArrayOID",
		}
	case !m.cast && (elem.Kind == ir.RangeType || elem.Is("jsonb", "inet", "cidr", "macaddr")):
		m.encodeAs = known.oid + "OID"
	}
	return m
}

// wireType returns the built-in type as which t is read. What pgx knows no better is read as text.
func wireType(t ir.Type, inArray bool) ir.Type {
	_, known := builtins[t.Name.Name]
	switch {
	case t.Is("money"):
		// Its text depends on the reader's locale.
		return ir.Numeric
	case !known || t.Name.Schema != ir.CatalogSchema:
		return ir.Text
	case inArray && t.Is("int4multirange", "int8multirange", "nummultirange", "datemultirange", "tsmultirange", "tstzmultirange"):
		return ir.Text
	}
	return t.Bare()
}

// goType leaves room for NULL also where the value can fail, or one quarantined value would fail a whole List.
func (c *column) goType() jen.Code {
	if c.NotNull && !c.Fallible {
		return c.notNull
	}
	return c.nullable
}
