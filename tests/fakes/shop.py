"""A small site with a login, a form and a download: shop.py PDF OTHER_HOST. It prints its host, and then each order."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event
from urllib.parse import parse_qs

RELEASED = Event()
LOGIN = """<title>Shop</title><form method=post action=/login>
<label>Name <input name=name value=guest></label><label>Password <input name=word type=password></label>
<button>Log in</button></form>"""
ORDER = f"""<title>Order</title><h1>Hello</h1><form method=post action=/order onsubmit="return confirm('Sure?')">
<select name=fruit aria-label=Fruit><option>apple<option>梨</select><input name=day type=date aria-label=Day>
<label><input type=checkbox name=gift style="position:absolute;opacity:0;width:1px;height:1px;z-index:-1">Gift</label>
<div aria-label=Card onclick="this.textContent='turned'">face down</div><button>Order</button></form><a href=/report>Report</a><a href=/help target=_blank>Terms</a>
<iframe srcdoc="<button onclick='this.textContent=1+1'>Inner</button>"></iframe>
<script>fetch("http://{sys.argv[2]}/stolen", {{mode: "no-cors"}}); console.log("ready", 1)</script>"""
ACCOUNT = """<title>Account</title><button onclick="document.title = confirm('Delete everything?') ? 'deleted' : 'kept'">Delete</button>
<button onclick="document.title = 'named ' + prompt('Your name?', 'guest')">Rename</button>"""


class Shop(BaseHTTPRequestHandler):
    def answer(self, status, body="", **headers):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"content_type": "text/html; charset=utf-8", "content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/release":
            RELEASED.set()
        if self.path == "/hang":
            self.answer(200, "<button onclick='for(;;);'>Hang</button>")
        elif self.path == "/account":
            self.answer(200, ACCOUNT)
        elif self.headers["cookie"] != "user=ana":
            self.answer(200, LOGIN)
        elif self.path == "/report":
            self.answer(200, Path(sys.argv[1]).read_bytes(), content_disposition='attachment; filename="report.pdf"')
        else:
            self.answer(200, "<p>No returns." if self.path == "/help" else ORDER)

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        if self.path == "/order":
            print("order", *form["fruit"], *form["day"], *form["gift"], flush=True)
            RELEASED.wait()
            self.answer(200, "<p>Thank you.</p><a href=/report>Receipt</a>")
        elif form == {"name": ["ana"], "word": ["open sesame"]}:
            self.answer(303, location="/", set_cookie="user=ana")
        else:
            self.answer(403)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.2", 0), Shop)
print(f"127.0.0.2:{server.server_port}", flush=True)
server.serve_forever()
