import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.DefaultProductionExceptionHandler;
import org.apache.kafka.streams.errors.ErrorHandlerContext;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.util.backoff.FixedBackOff;

/**
 * Runs Kafka Connect, Kafka Streams and Spring Kafka apps until standard input ends. An app named N
 * reads N and N.retry, has its framework dead-letter values that are not JSON objects to N.dlq, and
 * prints "handled N key" for the rest. The arguments are a broker, a prefix for N, and a directory.
 */
public final class Peers {
    public static void main(String[] args) throws Exception {
        String broker = args[0];
        String prefix = args[1];
        Path dir = Path.of(args[2]);
        streams(broker, prefix + "streams", dir);
        failedSends(broker, prefix + "send", dir);
        spring(broker, prefix + "spring");
        String[] files = {
            write(dir, "worker", "bootstrap.servers=" + broker, "listeners=http://127.0.0.1:0", "plugin.discovery=only_scan",
                "offset.storage.file.filename=" + dir.resolve("offsets"), "value.converter.schemas.enable=false",
                "key.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter=org.apache.kafka.connect.json.JsonConverter"),
            connector(dir, prefix + "connect", true),
            connector(dir, prefix + "connect-plain", false),
        };
        new Thread(() -> ConnectStandalone.main(files)).start();
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    static void handle(String name, byte[] key, byte[] value) {
        if (value[value.length - 1] != '}') {
            throw new IllegalArgumentException("not an object: " + value.length + " bytes");
        }
        System.out.println("handled " + name + " " + new String(key, UTF_8));
    }

    static void streams(String broker, String name, Path dir) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(List.of(name, name + ".retry"), Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
            .foreach((key, value) -> handle(name, key, value));
        start(builder, broker, name, dir);
    }

    /** Copies N to N.out, and fails to send what is over its producer's limit on size. */
    static void failedSends(String broker, String name, Path dir) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(name, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray())).to(name + ".out");
        start(builder, broker, name, dir);
    }

    static void start(StreamsBuilder builder, String broker, String name, Path dir) {
        Properties settings = new Properties();
        settings.putAll(Map.of("bootstrap.servers", broker, "application.id", name, "state.dir", dir.toString(),
            "errors.dead.letter.queue.topic.name", name + ".dlq", "production.exception.handler", GoOn.class, "max.request.size", 30_000,
            "processing.exception.handler", LogAndContinueProcessingExceptionHandler.class));
        new KafkaStreams(builder.build(), settings).start();
    }

    public static final class GoOn extends DefaultProductionExceptionHandler {
        @Override public Response handleError(ErrorHandlerContext context, ProducerRecord<byte[], byte[]> record, Exception error) {
            return Response.resume(super.handleError(context, record, error).deadLetterQueueRecords());
        }
    }

    static void spring(String broker, String name) {
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "group.id", name, "auto.offset.reset", "earliest");
        KafkaTemplate<byte[], byte[]> template =
            new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
        ContainerProperties topics = new ContainerProperties(name, name + ".retry");
        topics.setMessageListener((MessageListener<byte[], byte[]>) record -> handle(name, record.key(), record.value()));
        KafkaMessageListenerContainer<byte[], byte[]> container = new KafkaMessageListenerContainer<>(
            new DefaultKafkaConsumerFactory<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer()), topics);
        container.setCommonErrorHandler(new DefaultErrorHandler(
            new DeadLetterPublishingRecoverer(template, (record, error) -> new TopicPartition(name + ".dlq", 0)), new FixedBackOff(0, 0)));
        container.start();
    }

    static String connector(Path dir, String name, boolean headers) throws Exception {
        return write(dir, name, "name=" + name, "connector.class=" + Sink.class.getName(), "topics=" + name + "," + name + ".retry",
            "errors.tolerance=all", "errors.deadletterqueue.topic.name=" + name + ".dlq", "errors.deadletterqueue.topic.replication.factor=1",
            "errors.deadletterqueue.context.headers.enable=" + headers);
    }

    static String write(Path dir, String name, String... lines) throws Exception {
        return Files.write(dir.resolve(name + ".properties"), List.of(lines)).toString();
    }

    public static final class Sink extends SinkConnector {
        private Map<String, String> settings;

        @Override public void start(Map<String, String> given) { settings = given; }
        @Override public Class<? extends Task> taskClass() { return Printer.class; }
        @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(settings); }
        @Override public ConfigDef config() { return new ConfigDef(); }
        @Override public String version() { return "1"; }
        @Override public void stop() {}
    }

    public static final class Printer extends SinkTask {
        private String name;

        @Override public void start(Map<String, String> settings) { name = settings.get("name"); }
        @Override public void put(Collection<SinkRecord> records) { records.forEach(r -> System.out.println("handled " + name + " " + r.key())); }
        @Override public String version() { return "1"; }
        @Override public void stop() {}
    }
}
