import java.math.BigDecimal;
import java.util.*;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.json.JsonConverter;

/** Prints three records as JsonConverter writes them: with decimals in base64, then as numbers, then with every field null. */
public class WriteConnectJson {
  public static void main(String[] args) {
    Schema variable = SchemaBuilder.struct().name("io.debezium.data.VariableScaleDecimal").optional()
        .field("scale", Schema.INT32_SCHEMA).field("value", Schema.BYTES_SCHEMA).build();
    Object[][] columns = {
      {"tiny", Schema.OPTIONAL_INT8_SCHEMA, (byte) -128},
      {"big", Schema.OPTIONAL_INT64_SCHEMA, Long.MAX_VALUE},
      {"ratio", Schema.OPTIONAL_FLOAT32_SCHEMA, 0.1f},
      {"whole", Schema.OPTIONAL_FLOAT64_SCHEMA, 2.0},
      {"odd", Schema.OPTIONAL_FLOAT64_SCHEMA, Double.NaN},
      {"yes", Schema.OPTIONAL_BOOLEAN_SCHEMA, false},
      {"text", Schema.OPTIONAL_STRING_SCHEMA, "\u00e9\ud83d\ude00"},
      {"blob", Schema.OPTIONAL_BYTES_SCHEMA, new byte[] {0, -1}},
      {"price", Decimal.builder(2).parameter("connect.decimal.precision", "9").optional().build(), new BigDecimal("-12.50")},
      {"hundreds", Decimal.builder(-2).optional().build(), new BigDecimal("1.2E+3")},
      {"day", org.apache.kafka.connect.data.Date.builder().optional().build(), new java.util.Date(-86400000L)},
      {"clock", Time.builder().optional().build(), new java.util.Date(1500L)},
      {"at", Timestamp.builder().optional().build(), new java.util.Date(1741089600001L)},
      {"micro", SchemaBuilder.int64().name("io.debezium.time.MicroTimestamp").optional().build(), 1741089600000001L},
      {"zoned", SchemaBuilder.string().name("io.debezium.time.ZonedTimestamp").optional().build(), "2025-03-04T13:00:00+01:00"},
      {"amount", variable, new Struct(variable).put("scale", 3).put("value", new byte[] {-1})},
      {"tags", SchemaBuilder.array(Schema.STRING_SCHEMA).optional().build(), List.of()},
      {"byName", SchemaBuilder.map(Schema.STRING_SCHEMA, Schema.INT32_SCHEMA).optional().build(), Map.of("a", 1)},
      {"byNumber", SchemaBuilder.map(Schema.INT32_SCHEMA, Timestamp.SCHEMA).build(), Map.of(7, new java.util.Date(1))},
    };
    SchemaBuilder builder = SchemaBuilder.struct().name("shop.Row");
    Arrays.stream(columns).forEach(column -> builder.field((String) column[0], (Schema) column[1]));
    Struct full = new Struct(builder.build());
    Arrays.stream(columns).forEach(column -> full.put((String) column[0], column[2]));
    print("BASE64", full);
    print("NUMERIC", full);
    print("BASE64", new Struct(full.schema()).put("byNumber", Map.of()));
  }

  static void print(String decimals, Struct row) {
    JsonConverter converter = new JsonConverter();
    converter.configure(Map.of("schemas.enable", "true", "decimal.format", decimals), false);
    System.out.writeBytes(converter.fromConnectData("rows", row.schema(), row));
    System.out.println();
  }
}
