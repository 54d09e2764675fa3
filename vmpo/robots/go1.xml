<!--
  A Unitree Go1, from primitives.
  Lengths, masses, principal moments, joint ranges, joint friction and torque limits are Unitree's own, from
  robots/go1_description/xacro/const.xacro in github.com/unitreerobotics/unitree_ros. A rotor's mass is added to the
  link that carries it, and a foot to its calf. The servos' gain, the joints' damping and their armature are the
  figures that MuJoCo Playground 0.2.0 uses for this robot.
-->
<mujoco model="go1">
  <compiler angle="radian"/>
  <option timestep="0.005">
    <flag eulerdamp="disable"/>
  </option>

  <default>
    <joint axis="0 1 0" damping="0.5" armature="0.005" frictionloss="0.2"/>
    <position kp="35" forcerange="-23.7 23.7" inheritrange="1"/>
    <geom contype="0" conaffinity="0" rgba="0.72 0.74 0.78 1"/>
    <default class="hip">
      <joint axis="1 0 0" range="-0.863 0.863"/>
      <geom type="cylinder" size="0.046"/>
    </default>
    <default class="thigh">
      <joint range="-0.686 4.501"/>
      <geom type="capsule" size="0.017" fromto="0 0 0 0 0 -0.213"/>
    </default>
    <default class="calf">
      <joint range="-2.818 -0.888"/>
      <position forcerange="-35.55 35.55"/>
      <geom type="capsule" size="0.009" fromto="0 0 0 0 0 -0.213" rgba="0.2 0.2 0.22 1"/>
    </default>
    <!-- The trunk, the knees and the feet meet the ground, and nothing meets anything else. -->
    <default class="knee">
      <geom size="0.02" contype="1"/>
    </default>
    <default class="foot">
      <geom size="0.02" pos="0 0 -0.213" contype="1" rgba="0.9 0.45 0.1 1"/>
    </default>
  </default>

  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.3 0.3 0.3"/>
  </visual>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.75 0.83 0.92" rgb2="1 1 1" width="16" height="96"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.42 0.48 0.54" rgb2="0.52 0.58 0.64" width="64" height="64"/>
    <material name="tiles" texture="tiles" texrepeat="2 2" texuniform="true"/>
  </asset>

  <worldbody>
    <!-- Its priority makes the ground's friction that of every contact. -->
    <geom name="ground" type="plane" size="0 0 1" conaffinity="1" priority="1" friction="0.8" material="tiles" rgba="1 1 1 1"/>
    <body name="trunk" pos="0 0 0.45">
      <freejoint/>
      <inertial mass="5.56" pos="0.0223 0.002 -0.0005" diaginertia="0.0168 0.063 0.0717"/>
      <geom name="trunk" type="box" size="0.1881 0.04675 0.057" contype="1"/>
      <site name="imu" size="0.01"/>
      <light mode="trackcom" directional="true" pos="0 -1 3" dir="0 1 -3" diffuse="0.5 0.5 0.5"/>
      <camera name="track" mode="trackcom" pos="0.45 -1.1 0.25" xyaxes="1 0.41 0 -0.1 0.25 1"/>

      <body name="FL_hip" pos="0.1881 0.04675 0">
        <inertial mass="0.68" pos="-0.0057 -0.0088 0" diaginertia="0.000334 0.000619 0.000401"/>
        <joint name="FL_hip" class="hip"/>
        <geom class="hip" fromto="0 0.025 0 0 0.065 0"/>
        <body name="FL_thigh" pos="0 0.08 0">
          <inertial mass="1.009" pos="-0.0033 -0.0181 -0.0335" diaginertia="0.00443 0.00449 0.00074"/>
          <joint name="FL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial mass="0.196" pos="0.0043 0 -0.1462" diaginertia="0.00148 0.0015 0.000036"/>
            <joint name="FL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FL_knee" class="knee"/>
            <geom name="FL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.1881 -0.04675 0">
        <inertial mass="0.68" pos="-0.0057 0.0088 0" diaginertia="0.000334 0.000619 0.000401"/>
        <joint name="FR_hip" class="hip"/>
        <geom class="hip" fromto="0 -0.025 0 0 -0.065 0"/>
        <body name="FR_thigh" pos="0 -0.08 0">
          <inertial mass="1.009" pos="-0.0033 0.0181 -0.0335" diaginertia="0.00443 0.00449 0.00074"/>
          <joint name="FR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial mass="0.196" pos="0.0043 0 -0.1462" diaginertia="0.00148 0.0015 0.000036"/>
            <joint name="FR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="FR_knee" class="knee"/>
            <geom name="FR_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.1881 0.04675 0">
        <inertial mass="0.68" pos="0.0057 -0.0088 0" diaginertia="0.000334 0.000619 0.000401"/>
        <joint name="RL_hip" class="hip"/>
        <geom class="hip" fromto="0 0.025 0 0 0.065 0"/>
        <body name="RL_thigh" pos="0 0.08 0">
          <inertial mass="1.009" pos="-0.0033 -0.0181 -0.0335" diaginertia="0.00443 0.00449 0.00074"/>
          <joint name="RL_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial mass="0.196" pos="0.0043 0 -0.1462" diaginertia="0.00148 0.0015 0.000036"/>
            <joint name="RL_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RL_knee" class="knee"/>
            <geom name="RL_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.1881 -0.04675 0">
        <inertial mass="0.68" pos="0.0057 0.0088 0" diaginertia="0.000334 0.000619 0.000401"/>
        <joint name="RR_hip" class="hip"/>
        <geom class="hip" fromto="0 -0.025 0 0 -0.065 0"/>
        <body name="RR_thigh" pos="0 -0.08 0">
          <inertial mass="1.009" pos="-0.0033 0.0181 -0.0335" diaginertia="0.00443 0.00449 0.00074"/>
          <joint name="RR_thigh" class="thigh"/>
          <geom class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial mass="0.196" pos="0.0043 0 -0.1462" diaginertia="0.00148 0.0015 0.000036"/>
            <joint name="RR_calf" class="calf"/>
            <geom class="calf"/>
            <geom name="RR_knee" class="knee"/>
            <geom name="RR_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="FL_hip" joint="FL_hip" class="hip"/>
    <position name="FL_thigh" joint="FL_thigh" class="thigh"/>
    <position name="FL_calf" joint="FL_calf" class="calf"/>
    <position name="FR_hip" joint="FR_hip" class="hip"/>
    <position name="FR_thigh" joint="FR_thigh" class="thigh"/>
    <position name="FR_calf" joint="FR_calf" class="calf"/>
    <position name="RL_hip" joint="RL_hip" class="hip"/>
    <position name="RL_thigh" joint="RL_thigh" class="thigh"/>
    <position name="RL_calf" joint="RL_calf" class="calf"/>
    <position name="RR_hip" joint="RR_hip" class="hip"/>
    <position name="RR_thigh" joint="RR_thigh" class="thigh"/>
    <position name="RR_calf" joint="RR_calf" class="calf"/>
  </actuator>

  <sensor>
    <velocimeter name="velocity" site="imu"/>
    <gyro name="gyro" site="imu"/>
    <!-- The world's vertical in the trunk's axes, as an IMU's filter gives it. -->
    <framezaxis name="up" objtype="xbody" objname="world" reftype="site" refname="imu"/>
    <framepos name="FL_position" objtype="geom" objname="FL_foot"/>
    <framepos name="FR_position" objtype="geom" objname="FR_foot"/>
    <framepos name="RL_position" objtype="geom" objname="RL_foot"/>
    <framepos name="RR_position" objtype="geom" objname="RR_foot"/>
    <framelinvel name="FL_velocity" objtype="geom" objname="FL_foot"/>
    <framelinvel name="FR_velocity" objtype="geom" objname="FR_foot"/>
    <framelinvel name="RL_velocity" objtype="geom" objname="RL_foot"/>
    <framelinvel name="RR_velocity" objtype="geom" objname="RR_foot"/>
    <contact name="FL_contact" geom1="FL_foot" geom2="ground"/>
    <contact name="FR_contact" geom1="FR_foot" geom2="ground"/>
    <contact name="RL_contact" geom1="RL_foot" geom2="ground"/>
    <contact name="RR_contact" geom1="RR_foot" geom2="ground"/>
  </sensor>

  <keyframe>
    <key name="standing" qpos="0 0 0.3 1 0 0 0  0 0.85 -1.7  0 0.85 -1.7  0 0.85 -1.7  0 0.85 -1.7"/>
  </keyframe>
</mujoco>
