import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.exceptions.ValidationException;
import org.apache.iceberg.io.DataWriter;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.parquet.Parquet;

/**
 * Compacts tables that have no partitions, in the steps of Spark's rewrite_data_files. For each line
 * of its input, which names a table, it writes the table's rows to one file and prints "rewritten".
 * After the next line it commits, and prints "committed" or why it could not.
 * Usage: Compact DIR
 */
public class Compact {
  public static void main(String[] args) throws Exception {
    try (JdbcCatalog catalog = new JdbcCatalog(); Scanner in = new Scanner(System.in)) {
      catalog.setConf(new Configuration());
      catalog.initialize("spillway", Map.of("uri", "jdbc:sqlite:" + args[0] + "/catalog.db?busy_timeout=10000", "warehouse", args[0]));
      while (in.hasNextLine()) {
        Table table = catalog.loadTable(TableIdentifier.parse(in.nextLine()));
        long start = table.currentSnapshot().snapshotId();
        RewriteFiles rewrite = table.newRewrite().validateFromSnapshot(start);
        try (var tasks = table.newScan().useSnapshot(start).planFiles()) {
          tasks.forEach(task -> rewrite.deleteFile(task.file()));
        }
        DataWriter<Record> writer = Parquet.writeData(table.io().newOutputFile(table.locationProvider().newDataLocation(UUID.randomUUID() + ".parquet")))
            .forTable(table).createWriterFunc(GenericParquetWriter::create).build();
        try (writer; var rows = IcebergGenerics.read(table).useSnapshot(start).build()) {
          rows.forEach(writer::write);
        }
        rewrite.addFile(writer.toDataFile());
        System.out.println("rewritten");
        in.nextLine();
        try {
          rewrite.commit();
          System.out.println("committed");
        } catch (ValidationException refused) {
          System.out.println(refused.getMessage());
        }
      }
    }
  }
}
