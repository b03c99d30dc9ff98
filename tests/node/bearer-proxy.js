// Adds a token to every request, for clients that can't send one: bearer-proxy.js TARGET_PORT.
// The token is in TOKEN. Prints the port that it listens on.
import { createServer, request } from "node:http";

const server = createServer((incoming, reply) => {
  const headers = { ...incoming.headers, authorization: `Bearer ${process.env.TOKEN}` };
  const target = { host: "127.0.0.1", port: process.argv[2], method: incoming.method, path: incoming.url, headers };
  const outgoing = request(target, (answer) => {
    reply.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(reply);
  });
  outgoing.on("error", () => reply.destroy());
  reply.on("close", () => reply.writableFinished || outgoing.destroy());
  incoming.pipe(outgoing);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
