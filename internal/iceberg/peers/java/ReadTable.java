import java.nio.ByteBuffer;
import java.time.*;
import java.time.temporal.ChronoUnit;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.JsonUtil;

/**
 * Prints a table's rows as Apache Iceberg's generic reader sees them, in the form of read_table.py.
 * Usage: ReadTable DIR TABLE [COLUMN VALUE]
 */
public class ReadTable {
  public static void main(String[] args) throws Exception {
    try (JdbcCatalog catalog = new JdbcCatalog()) {
      catalog.setConf(new Configuration());
      catalog.initialize("spillway", Map.of("uri", "jdbc:sqlite:" + args[0] + "/catalog.db", "warehouse", args[0]));
      Table table = catalog.loadTable(TableIdentifier.parse(args[1]));
      var filter = args.length > 2 ? Expressions.equal(args[2], args[3]) : Expressions.alwaysTrue();
      try (var rows = IcebergGenerics.read(table).where(filter).build()) {
        for (Record row : rows) {
          System.out.writeBytes(JsonUtil.mapper().writeValueAsBytes(plain(row)));
          System.out.println();
        }
      }
    }
  }

  static Object plain(Object value) {
    Map<String, Object> object = new TreeMap<>();
    if (value instanceof Record row) {
      row.struct().fields().forEach(field -> object.put(field.name(), plain(row.getField(field.name()))));
      return object;
    }
    if (value instanceof Map<?, ?> map) {
      map.forEach((key, item) -> object.put(key.toString(), plain(item)));
      return object;
    }
    if (value instanceof List<?> list) return list.stream().map(ReadTable::plain).toList();
    if (value instanceof ByteBuffer buffer) return plain(ByteBuffers.toByteArray(buffer));
    if (value instanceof byte[] bytes) return HexFormat.of().formatHex(bytes);
    if (value instanceof LocalTime time) return time.toNanoOfDay() / 1000;
    if (value instanceof LocalDateTime local) return plain(local.atOffset(ZoneOffset.UTC));
    if (value instanceof OffsetDateTime at) return ChronoUnit.MICROS.between(Instant.EPOCH, at.toInstant());
    if (value instanceof LocalDate || value instanceof UUID || value instanceof java.math.BigDecimal) return value.toString();
    return value;
  }
}
