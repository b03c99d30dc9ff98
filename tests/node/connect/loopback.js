// Preload this to hold every server in the process to 127.0.0.1. Each address is logged once bound.
//
// Passing a host to listen() would make binding asynchronous, and some servers read their port at once.
// So the address is replaced one step further down.
import assert from "node:assert";
import net from "node:net";

const bind = net.Server.prototype._listen2;
assert(bind, "this Node.js binds in another way");

net.Server.prototype._listen2 = function (_address, port, _family, ...rest) {
  bind.call(this, "127.0.0.1", port, 4, ...rest);
  console.error(`bound ${this.address()?.address} ${this.address()?.port}`);
};
