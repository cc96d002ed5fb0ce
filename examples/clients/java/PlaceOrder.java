import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;

public class PlaceOrder {
    static final String INSERT = "INSERT INTO orders (account, total) VALUES (?, ?) RETURNING id";
    static final String SEND = "SELECT hookline.send(?, ?, ?, subject => ?)";

    public static void main(String[] arguments) throws SQLException {
        try (var connection = DriverManager.getConnection(System.getenv("JDBC_URL"));
                var insert = connection.prepareStatement(INSERT);
                var send = connection.prepareStatement(SEND)) {
            connection.setAutoCommit(false);

            insert.setString(1, "acme");
            insert.setInt(2, 2400);
            int id = valueOf(insert, Integer.class);

            send.setString(1, "acme");
            send.setString(2, "order.paid");
            send.setString(3, "{\"id\": " + id + ", \"account\": \"acme\", \"total\": 2400}");
            send.setString(4, "order:" + id);
            String messageId = valueOf(send, String.class);

            connection.commit();
            System.out.println(messageId);
        }
    }

    static <T> T valueOf(PreparedStatement query, Class<T> type) throws SQLException {
        try (var rows = query.executeQuery()) {
            rows.next();
            return rows.getObject(1, type);
        }
    }
}
